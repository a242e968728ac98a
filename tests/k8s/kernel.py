"""What the kernel has loaded, asked through libbpf."""

import ctypes
import os

NAME_AT = 64  # in struct bpf_prog_info


def program_names():
    libbpf, identity, names = ctypes.CDLL("libbpf.so.1"), ctypes.c_uint32(0), []
    while libbpf.bpf_prog_get_next_id(identity, ctypes.byref(identity)) == 0:
        program, info = libbpf.bpf_prog_get_fd_by_id(identity), ctypes.create_string_buffer(80)
        if program >= 0:
            libbpf.bpf_obj_get_info_by_fd(program, info, ctypes.byref(ctypes.c_uint32(len(info))))
            names.append(info.raw[NAME_AT:].rstrip(b"\0").decode())
            os.close(program)
    return names
