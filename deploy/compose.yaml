# `pgssd serve` beside Orthanc. See docs/container.md.
name: pgssd

services:
  orthanc:
    image: orthancteam/orthanc:25.12.3
    restart: unless-stopped
    environment:
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set it to a password of letters and digits}"}'
      ORTHANC__DICOM_AET: ORTHANC
      ORTHANC__DICOM_CHECK_CALLED_AET: "true"
      ORTHANC__DICOM_MODALITIES: '{"pgssd": ["PGSSD", "pgssd", 11112]}'
    ports:
      - 127.0.0.1:8042:8042
      - ${ORTHANC_DICOM_ADDRESS:-127.0.0.1}:4242:4242
    networks: [default, dicom]
    volumes:
      - orthanc:/var/lib/orthanc/db

  pgssd:
    build: ..
    image: pgssd
    pull_policy: build
    restart: unless-stopped
    init: true
    command:
      - serve
      - --port=11112
      - --listen=0.0.0.0
      - --allow=ORTHANC@orthanc
      - --send-to=ORTHANC@orthanc:4242
      - --spool=/var/holoscan/spool
      - --inbox=/var/holoscan/inbox
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    networks: [dicom]
    volumes:
      - spool:/var/holoscan/spool
      - ${PGSSD_INBOX:-./inbox}:/var/holoscan/inbox:ro

networks:
  dicom:
    internal: true # pgssd reaches Orthanc and nothing else.

volumes:
  orthanc:
  spool:
