"""What a log says about its process: links, handovers, relations, gateways and conformance."""
