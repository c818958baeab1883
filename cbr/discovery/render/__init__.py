"""Write the results of discovery: the process map as SVG or DOT, and the model as BPMN or PNML."""
