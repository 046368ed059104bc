"""The service beside a PACS: it receives studies into a spool, runs the job on each, and sends the results on.

Every step leaves the spool in a state from which the next start goes on, so a kill is the ordinary way to stop.
"""
