//! Replacements that leave no frame of their own: `vfork` returns twice on one stack, and the loader's
//! functions look at their return address to see who calls.

/// Defines each function to call `choose` with its first three arguments, and then to jump to the address
/// that `choose` returns, with the same arguments.
#[macro_export]
macro_rules! replace_by_tail_call {
    ($($name:ident => $choose:path,)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                // Three pushes realign the stack.
                ".irp register, rdi, rsi, rdx",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call {choose}",
                ".irp register, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp rax",
                ".cfi_endproc",
                choose = sym $choose,
            )
        }
    )*};
}
