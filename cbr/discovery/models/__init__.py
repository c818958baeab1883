"""Process models: the net that is discovered, and BPMN models as references."""
