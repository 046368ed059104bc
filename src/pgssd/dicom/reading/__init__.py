"""The steps from a folder of files to a study. `pgssd.dicom.reader` puts them together."""
