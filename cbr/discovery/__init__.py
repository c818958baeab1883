"""Process discovery: the links, handovers, relations, gateways and conformance of a log.

A link is a pair of steps in which the second directly follows the first, and a footprint is a set
of links. `plan` turns a log into `counts`, from which `result.Discovery` derives nearly all the
rest.
"""
