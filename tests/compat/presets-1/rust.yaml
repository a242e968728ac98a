# cargo and rustc with the linker, and build scripts, macros and programs in target.
version: 1
exec:
  allow:
    - cargo
    - rustc
    - rustdoc
    - cc
    - ld
    - /usr/lib/gcc
    - /usr/libexec/gcc
    - ./target
    - /tmp # tests in documentation run there
