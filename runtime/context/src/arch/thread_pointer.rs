//! The FS base register, through which all thread-local storage is reached.

use std::arch::asm;

use super::syscall;

/// The address of a thread's control block, and with it of all its thread-locals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadPointer(pub(crate) usize);

impl ThreadPointer {
    /// That of the storage which this code runs with.
    #[inline]
    pub fn current() -> Self {
        let address;
        // SAFETY: the ABI makes the first word of the control block point to the block itself.
        unsafe {
            asm!("mov {}, fs:[0]", out(reg) address, options(nostack, readonly, preserves_flags))
        };
        Self(address)
    }
}

/// A way to change the thread pointer.
#[derive(Clone, Copy, Debug)]
pub enum TlsSwitch {
    /// `wrfsbase`.
    Instruction,
    /// For old kernels and Valgrind, which lack `wrfsbase`. About 25 times slower.
    SystemCall,
}

impl TlsSwitch {
    /// The quickest way that works here.
    pub fn detect() -> Self {
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        // SAFETY: `getauxval` has no preconditions.
        match unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE {
            0 => Self::SystemCall,
            _ => Self::Instruction,
        }
    }

    /// Runs `action` with the thread-locals at `target`.
    ///
    /// # Safety
    /// No other kernel thread may be using them.
    #[inline(never)]
    pub unsafe fn run_with(self, target: ThreadPointer, action: &mut dyn FnMut()) {
        let own = ThreadPointer::current();
        // SAFETY: passed on to the caller. `action` is opaque, so none of it is inlined here, and
        // the runtime aborts on a panic of its own.
        unsafe {
            self.set(target);
            std::hint::black_box(action)();
            self.set(own);
        }
    }

    /// Makes this kernel thread use the thread-locals at `target`.
    ///
    /// # Safety
    /// No other kernel thread may be using them. The compiler caches their addresses, so the
    /// calling function must be `#[inline(never)]`, use no thread-local, and switch back.
    #[inline(always)]
    pub(crate) unsafe fn set(self, target: ThreadPointer) {
        const ARCH_SET_FS: usize = 0x1002;
        // SAFETY: passed on to the caller.
        unsafe {
            match self {
                Self::Instruction => {
                    asm!("wrfsbase {}", in(reg) target.0, options(nostack, preserves_flags))
                }
                Self::SystemCall => {
                    syscall::raw(libc::SYS_arch_prctl, [ARCH_SET_FS, target.0, 0, 0, 0, 0]);
                }
            }
        }
    }
}
