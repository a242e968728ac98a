# C and C++ compilers and build tools, with programs in build.
version: 1
exec:
  allow:
    - make
    - cmake
    - ctest
    - ninja
    - meson
    - pkg-config
    - cc
    - c++
    - gcc
    - g++
    - clang
    - clang++
    - as
    - ld
    - ar
    - ranlib
    - sh
    - /usr/lib/gcc
    - /usr/libexec/gcc
    - ./build
