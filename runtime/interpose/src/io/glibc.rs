//! glibc's own versions of the functions for descriptors.

use std::ffi::{c_int, c_void};

use libc::{
    epoll_event, fd_set, iovec, msghdr, nfds_t, off_t, pollfd, sigset_t, sockaddr, socklen_t,
    timespec, timeval,
};

crate::glibc::originals! { c"":
    fn read(file: c_int, buffer: *mut c_void, len: usize) -> isize;
    fn write(file: c_int, buffer: *const c_void, len: usize) -> isize;
    fn readv(file: c_int, buffers: *const iovec, count: c_int) -> isize;
    fn writev(file: c_int, buffers: *const iovec, count: c_int) -> isize;
    fn pread(file: c_int, buffer: *mut c_void, len: usize, offset: off_t) -> isize;
    fn pwrite(file: c_int, buffer: *const c_void, len: usize, offset: off_t) -> isize;
    fn preadv(file: c_int, buffers: *const iovec, count: c_int, offset: off_t) -> isize;
    fn pwritev(file: c_int, buffers: *const iovec, count: c_int, offset: off_t) -> isize;
    fn preadv2(file: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize;
    fn pwritev2(file: c_int, buffers: *const iovec, count: c_int, offset: off_t, flags: c_int) -> isize;
    fn recv(socket: c_int, buffer: *mut c_void, len: usize, flags: c_int) -> isize;
    fn send(socket: c_int, buffer: *const c_void, len: usize, flags: c_int) -> isize;
    fn recvfrom(socket: c_int, buffer: *mut c_void, len: usize, flags: c_int, from: *mut sockaddr, from_len: *mut socklen_t) -> isize;
    fn sendto(socket: c_int, buffer: *const c_void, len: usize, flags: c_int, to: *const sockaddr, to_len: socklen_t) -> isize;
    fn recvmsg(socket: c_int, message: *mut msghdr, flags: c_int) -> isize;
    fn sendmsg(socket: c_int, message: *const msghdr, flags: c_int) -> isize;
    fn accept(socket: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t) -> c_int;
    fn accept4(socket: c_int, peer: *mut sockaddr, peer_len: *mut socklen_t, flags: c_int) -> c_int;
    fn setsockopt(socket: c_int, level: c_int, name: c_int, value: *const c_void, len: socklen_t) -> c_int;
    fn poll(entries: *mut pollfd, count: nfds_t, millis: c_int) -> c_int;
    fn ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int;
    fn select(end: c_int, reading: *mut fd_set, writing: *mut fd_set, urgent: *mut fd_set, timeout: *mut timeval) -> c_int;
    fn pselect(end: c_int, reading: *mut fd_set, writing: *mut fd_set, urgent: *mut fd_set, timeout: *const timespec, mask: *const sigset_t) -> c_int;
    fn epoll_wait(epoll: c_int, events: *mut epoll_event, room: c_int, millis: c_int) -> c_int;
    fn epoll_pwait(epoll: c_int, events: *mut epoll_event, room: c_int, millis: c_int, mask: *const sigset_t) -> c_int;
    fn epoll_pwait2(epoll: c_int, events: *mut epoll_event, room: c_int, timeout: *const timespec, mask: *const sigset_t) -> c_int;
    fn close(descriptor: c_int) -> c_int;
    fn dup2(from: c_int, to: c_int) -> c_int;
    fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int;
}
