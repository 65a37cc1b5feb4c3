"""Simulated labelling of a labelled data set, in which its labels stand in for the annotator."""
