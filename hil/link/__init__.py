"""The ZeroMQ link between a controller and a chip server."""
