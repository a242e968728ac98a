/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * Which ioctls may change a file or a folder: its flags, project, generation, verity, encryption
 * policy or blocks. Most need only a descriptor that reads. Every filesystem adds its own, so this
 * lists the queries, and any other request counts as a change.
 */
#pragma once

#include <linux/btrfs.h>
#include <linux/f2fs.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/fsmap.h>
#include <linux/fsverity.h>

#include "tables.h"

/* Programs try these kinds on any descriptor, to learn what it is. */
#define TERMINAL_REQUESTS 'T' /* with FIONREAD, FIOCLEX and their like */
#define BLOCK_REQUESTS 0x12
#define SOCKET_REQUESTS 0x89
#define CDROM_REQUESTS 'S'
#define TAPE_REQUESTS 'm'

/* Requests that not every version of the kernel's headers has. */
#define FILESYSTEM_SHUTDOWN _IOR('X', 125, __u32)
#define XFS_GETBMAPX _IOWR('X', 56, __u8)
#define PROC_PAGEMAP_SCAN _IOWR('f', 16, __u8)
#define PROC_MAP_QUERY _IOWR('f', 17, __u8)

/* The size of a request's argument differs for 32-bit programs. */
#define SIZELESS(request) ((__u32)(request) & ~IOCSIZE_MASK)

BLY_INLINE bool may_change_file(__u32 request)
{
    switch (_IOC_TYPE(request)) {
    case TERMINAL_REQUESTS:
    case BLOCK_REQUESTS:
    case SOCKET_REQUESTS:
    case CDROM_REQUESTS:
    case TAPE_REQUESTS:
        return false;
    default:
        break;
    }
    switch (SIZELESS(request)) {
    /* Changes that are declared as reads. */
    case SIZELESS(FS_IOC_SET_ENCRYPTION_POLICY):
    case SIZELESS(FILESYSTEM_SHUTDOWN):
    case SIZELESS(BTRFS_IOC_QGROUP_LIMIT):
    case SIZELESS(F2FS_IOC_RELEASE_COMPRESS_BLOCKS):
    case SIZELESS(F2FS_IOC_RESERVE_COMPRESS_BLOCKS):
        return true;
    /* Queries that are not. */
    case SIZELESS(FIBMAP):
    case SIZELESS(FIGETBSZ):
    case SIZELESS(FS_IOC_FIEMAP):
    case SIZELESS(FS_IOC_GETFSMAP):
    case SIZELESS(FS_IOC_GET_ENCRYPTION_POLICY):
    case SIZELESS(FS_IOC_GET_ENCRYPTION_POLICY_EX):
    case SIZELESS(FS_IOC_GET_ENCRYPTION_KEY_STATUS):
    case SIZELESS(FS_IOC_MEASURE_VERITY):
    case SIZELESS(FS_IOC_READ_VERITY_METADATA):
    case SIZELESS(BTRFS_IOC_TREE_SEARCH):
    case SIZELESS(BTRFS_IOC_INO_LOOKUP):
    case SIZELESS(BTRFS_IOC_INO_LOOKUP_USER):
    case SIZELESS(BTRFS_IOC_SPACE_INFO):
    case SIZELESS(BTRFS_IOC_DEV_INFO):
    case SIZELESS(BTRFS_IOC_GET_SUBVOL_ROOTREF):
    case SIZELESS(XFS_GETBMAPX):
    case SIZELESS(PROC_PAGEMAP_SCAN):
    case SIZELESS(PROC_MAP_QUERY):
        return false;
    default:
        return _IOC_DIR(request) != _IOC_READ;
    }
}
