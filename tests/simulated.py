from gdperf.study.results.run import Run


def build_run(measurements, complete=True):
    machine = {"cpu": "Imagined", "cores": 2, "threads": 2}
    return Run(
        measurements, machine, "default", complete, "2027-01-01", {"id": None}, {"case": 0.0}
    )
