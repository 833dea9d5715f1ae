"""The algorithms, each written once against the `backends.protocol.Backend` protocol."""
