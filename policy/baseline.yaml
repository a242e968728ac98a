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
  # Readable. Nothing here is meant for a credential, or describes the host's users or network. A
  # small file is copied and a folder costs a mount, so files are named where that will do.
  etc:
    # The system
    - /etc/alternatives
    - /etc/ld.so.cache
    - /etc/os-release
    - /etc/lsb-release
    - /etc/debian_version
    - /etc/fedora-release
    - /etc/redhat-release
    - /etc/alpine-release
    - /etc/dpkg/origins/default
    - /etc/shells
    - /etc/protocols
    - /etc/services
    - /etc/rpc
    - /etc/mime.types
    - /etc/magic
    # Certificates
    - /etc/ssl/certs
    - /etc/ssl/cert.pem
    - /etc/ssl/openssl.cnf
    - /etc/ca-certificates/extracted
    - /etc/pki/ca-trust/extracted
    - /etc/pki/tls/certs
    - /etc/pki/tls/cert.pem
    - /etc/crypto-policies
    # Locale, fonts and terminals
    - /etc/localtime
    - /etc/timezone
    - /etc/locale.alias
    - /etc/locale.conf
    - /etc/default/locale
    - /etc/papersize
    - /etc/fonts
    - /var/cache/fontconfig
    - /etc/terminfo
    - /etc/inputrc
    # Manuals and documents
    - /etc/manpath.config
    - /etc/man_db.conf
    - /etc/man.conf
    - /var/cache/man
    - /etc/groff/man.local
    - /etc/groff/mdoc.local
    - /etc/xml
    - /etc/texmf
    - /var/lib/texmf
    - /var/lib/ghostscript
    - /etc/ImageMagick-6
    - /etc/ImageMagick-7
    - /etc/libreoffice
    - /etc/matplotlibrc
    - /var/lib/aspell
    - /etc/dictionaries-common/words
    # Browsers and editors
    - /etc/chromium.d
    - /etc/chromium/master_preferences
    - /etc/firefox-esr
    - /etc/vim/vimrc
    - /etc/vim/vimrc.tiny
    - /etc/nanorc
    - /etc/emacs
    # Languages. Of PHP's settings, those of a web server are left out.
    - /etc/java*
    - /etc/maven/m2.conf
    - /etc/maven/logging
    - /etc/groovy
    - /etc/perl
    - /etc/php/*/cli
    - /etc/php/*/mods-available
    - /etc/php.ini
    - /etc/php.d
    - /etc/python3*
    - /etc/R
    - /etc/mono
    - /etc/fpc*.cfg
    - /etc/gnucobol
    - /etc/gdb/gdbinit
    - /var/lib/gems
    - /var/lib/ghc
  devices:
    - /dev/null
    - /dev/zero
    - /dev/full
    - /dev/random
    - /dev/urandom
    - /dev/tty
    - /sys/devices/system/cpu # only readable
limits:
  pids: 4096
  disk: 512M
exec:
  system: true
