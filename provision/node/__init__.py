"""The one program that runs on the cluster, as a zipapp, on the training image's own Python.

Vendor images are old, so it keeps to the standard library of Python 3.6. It decides little:
commands, files and patterns arrive from the operator's side as data.
"""
