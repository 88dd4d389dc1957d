//! `vfork` returns twice on one stack, so its replacement can have no frame of its own.

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn vfork() -> libc::pid_t {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {choose}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".cfi_endproc",
        choose = sym crate::interpose::choose_vfork,
    )
}
