//! Pairs of connected sockets, which event loops use to wake themselves. A guest can name no address, and pass no
//! descriptor.

use crate::services::call::{Call, Reply, fail, refuse};
use libc::*;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

pub(super) const NO_NETWORK: &str = "a guest has no network";
/// The most bytes that one call moves. It is more than a socket holds.
const MAX_SIZE: u64 = 1 << 20;

impl Call<'_> {
    pub(super) fn socket_pair(&self, family: c_int, kind: c_int, protocol: c_int, buffer: u64) -> Reply {
        let flags = kind & (SOCK_CLOEXEC | SOCK_NONBLOCK);
        if family != AF_UNIX || protocol != 0 || !matches!(kind - flags, SOCK_STREAM | SOCK_SEQPACKET | SOCK_DGRAM) {
            return refuse(EPERM, NO_NETWORK);
        }
        let (kind, all) = (SocketType::from_raw((kind - flags) as u32), SocketFlags::from_bits_retain(flags as u32));
        self.install_pair(buffer, flags, || {
            net::socketpair(AddressFamily::UNIX, kind, all | SocketFlags::CLOEXEC, None)
        })
    }

    pub(super) fn send(&self, fd: u64, buffer: u64, size: u64, flags: c_int, address: u64) -> Reply {
        let socket = self.host_file(fd, ENOTSOCK)?;
        if address != 0 || flags & !(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR) != 0 {
            return refuse(EOPNOTSUPP, NO_NETWORK);
        }
        let all = SendFlags::from_bits_retain(flags as u32) | SendFlags::NOSIGNAL;
        let reply = self.until_done(size, |done| {
            let bytes = self.memory().read_vector(buffer.wrapping_add(done), (size - done).min(MAX_SIZE) as usize)?;
            Ok(self.kernel(|| net::send(&socket, &bytes, all))? as u64)
        });
        if flags & MSG_NOSIGNAL == 0 { self.raise_write_error(reply) } else { reply }
    }

    pub(super) fn receive(&self, fd: u64, buffer: u64, size: u64, flags: c_int, address_size: u64) -> Reply {
        let socket = self.host_file(fd, ENOTSOCK)?;
        if flags & !(MSG_DONTWAIT | MSG_PEEK | MSG_NOSIGNAL) != 0 {
            return refuse(EOPNOTSUPP, "the sandbox does not serve these flags");
        }
        let mut bytes = vec![0; size.min(MAX_SIZE) as usize];
        let (count, _) =
            self.kernel(|| net::recv(&socket, &mut bytes[..], RecvFlags::from_bits_retain(flags as u32)))?;
        self.store_optional(address_size, &0_u32)?;
        self.store(buffer, &bytes[..count]).map(|_| count as u64)
    }

    pub(super) fn shut_down(&self, fd: u64, how: c_int) -> Reply {
        let socket = self.host_file(fd, ENOTSOCK)?;
        match [Shutdown::Read, Shutdown::Write, Shutdown::Both].get(how as usize) {
            _ if socket.is_granted => refuse(EPERM, "the socket is the host's too"),
            Some(&how) => self.command(|| net::shutdown(&socket, how)),
            None => fail(EINVAL),
        }
    }
}
