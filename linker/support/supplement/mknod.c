/* What `mknod` and `mknodat` called before glibc 2.33. Files that were built to run on any distribution still do, and
   glibc's archive has neither. */

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

int __xmknodat(int version, int directory, const char *path, mode_t mode, dev_t *device) {
    if (version != 0 || *device >> 32) return errno = EINVAL, -1;
    return syscall(SYS_mknodat, directory, path, mode, *device);
}

int __xmknod(int version, const char *path, mode_t mode, dev_t *device) {
    return __xmknodat(version, AT_FDCWD, path, mode, device);
}
