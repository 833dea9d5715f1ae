from gdperf.cli import main

raise SystemExit(main())
