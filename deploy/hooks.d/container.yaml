# An example for /etc/bailey/container.yaml. Paths are the container's own.
version: 1
files:
  deny: [/etc/shadow, "**/.env"]
  readonly: [/etc/ssl]
exec:
  deny: [curl, ssh]
net:
  allow:
    - 192.0.2.0/24:5432
    - udp://192.0.2.53:53
