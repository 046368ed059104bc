"""DICOM files to a study and back. Vendors' units, clocks and decay references end here."""
