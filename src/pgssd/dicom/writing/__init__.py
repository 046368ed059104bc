"""The parts of the DICOM objects that pgssd writes."""
