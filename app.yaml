# The description of the MONAI Application Package. The job's own settings are in docs/usage.md.
application:
  title: PG-SSDNet denoising and Patlak Ki maps for dynamic whole-body FDG PET (research use only)
  version: 0.1.0
  input-formats: [file]
  output-formats: [file]

resources:
  cpu: 2
  gpu: 0 # One is used when there is one.
  memory: 8Gi
