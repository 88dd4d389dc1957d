//! The floating-point environment, which belongs to a thread and so must follow a context.

use std::arch::asm;

/// Rounding modes, exception masks and raised exceptions, of both SSE and the x87.
#[derive(Clone, Copy)]
pub(crate) struct FloatState {
    mxcsr: u32,
    x87_control: u16,
    x87_raised: u16,
}

const X87_RAISED_MASK: u16 = 0x3f;

impl FloatState {
    #[inline]
    pub(crate) fn save() -> Self {
        let (mut mxcsr, mut x87_control) = (0, 0);
        let x87_status: u16;
        // SAFETY: the instructions write the two locals and `ax`, and nothing else.
        unsafe {
            asm!(
                "stmxcsr [{}]",
                "fnstcw [{}]",
                "fnstsw ax",
                in(reg) &raw mut mxcsr,
                in(reg) &raw mut x87_control,
                out("ax") x87_status,
                options(nostack, preserves_flags),
            );
        }
        Self { mxcsr, x87_control, x87_raised: x87_status & X87_RAISED_MASK }
    }

    /// Writing these registers is slow and they rarely differ, so this compares first.
    #[inline]
    pub(crate) fn restore(self) {
        let current = Self::save();
        if current.mxcsr != self.mxcsr {
            // SAFETY: the value came from the register. The scheduler does no floating-point
            // arithmetic, so only the code that chose this mode computes under it.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &self.mxcsr, options(nostack, readonly)) };
        }
        if (current.x87_control, current.x87_raised) != (self.x87_control, self.x87_raised) {
            // The control word, the status word, and a tag word that says the stack is empty.
            let environment: [u32; 7] =
                [self.x87_control.into(), self.x87_raised.into(), 0xffff, 0, 0, 0, 0];
            // SAFETY: as above; and the ABI keeps the x87 stack empty across calls.
            unsafe {
                asm!("fnclex", "fldenv [{}]", in(reg) &environment, options(nostack, readonly));
            }
        }
    }
}
