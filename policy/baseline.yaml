# What every level grants. A path that the host lacks is left out.
version: 1
baseline:
  # Readable. Their programs run unless exec.system is false.
  programs: [/usr, /bin, /sbin]
  # Readable, and code there may always load.
  libraries:
    - /lib
    - /lib32
    - /lib64
    - /libx32
    - /usr/lib
    - /usr/lib32
    - /usr/lib64
    - /usr/local/lib
    - /usr/local/lib64
  # Readable. Nothing here holds a credential or describes the host's users or network.
  etc:
    - /etc/alternatives
    - /etc/ld.so.cache
    - /etc/ssl/certs
    - /etc/ssl/cert.pem
    - /etc/ssl/openssl.cnf
    - /etc/ca-certificates/extracted
    - /etc/pki/ca-trust/extracted
    - /etc/pki/tls/certs
    - /etc/pki/tls/cert.pem
    - /etc/crypto-policies
    - /etc/localtime
    - /etc/timezone
    - /etc/fonts
    - /etc/terminfo
    - /etc/locale.alias
    - /etc/os-release
    - /etc/mime.types
    - /etc/protocols
    - /etc/services
    - /etc/matplotlibrc
    - /etc/maven/m2.conf
    - /etc/maven/logging
    - /etc/perl
    - /etc/python3*
    - /etc/java*
    - /etc/R
  devices: [/dev/null, /dev/zero, /dev/full, /dev/random, /dev/urandom, /dev/tty]
limits:
  pids: 4096
  disk: 512M
exec:
  system: true
