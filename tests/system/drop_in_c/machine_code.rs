//! The shape of the code that probes leave behind, on which their cost depends.

use std::fs;

use super::clangs;
use crate::build::Project;
use crate::run::succeed_beside_others as succeed;

const PACING: &str = "movzbl\t%fs:96";
const TALLYING: &str = "addb\t%fs:96";

/// Of the first function.
fn assembly_with(project: &Project, flags: &[&str], source: &str) -> String {
    fs::write(project.path("code.c"), source).unwrap();
    let mut compiler = project.command("concord-cc");
    let text = succeed(compiler.args(["-O2", "-S", "-o-", "code.c"]).args(flags)).stdout;
    text.split_once(".Lfunc_end0:").expect("there is a function").0.to_owned()
}

fn assembly_of(source: &str) -> String {
    assembly_with(&Project::empty(), &[], source)
}

#[test]
fn only_the_paths_of_a_loop_that_make_calls_write_the_countdown() {
    let calls = assembly_of("int g(void); void f(void) { while (g()); }");
    assert!(calls.contains(PACING) && !calls.contains(TALLYING), "{calls}");
    let skips = assembly_of("void g(void); void f(char *p) { for (; *p; p++) if (*p & 1) g(); }");
    assert!(skips.contains(TALLYING) && skips.contains(PACING), "{skips}");
}

const SEARCH: &str = "char *f(char *p) { while (*p != 77) p++; return p; }";

#[test]
fn a_search_has_one_probe_for_two_iterations_and_no_other() {
    let code = assembly_of(SEARCH);
    assert_eq!([code.matches("$77").count(), code.matches("%fs:").count()], [2, 1], "{code}");
}

#[test]
fn an_interpreter_keeps_a_jump_at_the_end_of_each_instruction() {
    let handlers: String = (0..8)
        .map(|op| format!("op{op}: stack[{op}] = g(stack[{op}]) + {op}; goto *table[*code++];"))
        .collect();
    let table: String = (0..8).map(|op| format!("&&op{op}, ")).collect();
    let code = assembly_of(&format!(
        "long g(long); void f(unsigned char *code, long *stack) {{
            static void *const table[] = {{{table} &&end}}; goto *table[*code++]; {handlers} end:; }}"
    ));
    assert!(code.matches("jmpq\t*").count() > 8, "{code}");
}

#[test]
fn an_interpreter_paces_in_batches_only_where_its_turns_are_fast() {
    let kinds = |step: &str, last: &str| {
        let cases: String =
            (1..20).map(|op| format!("case {op}: stack[{op}] ^= {step}; break;")).collect();
        let code = assembly_of(&format!(
            "#include <setjmp.h>\n#include <string.h>
            long g(long); void f(unsigned char *code, long *stack) {{
                for (;;) switch (*code++) {{ case 0: return; {cases} default: {last} }} }}"
        ));
        (code.contains(TALLYING), code.matches(PACING).count())
    };
    let fast = "stack[0] + code[1] * 3";
    // One ordinary probe is at the loop's entry.
    assert_eq!(kinds(fast, "g(0);"), (true, 1));
    assert_eq!(kinds(fast, "if (stack[0]) g(1); else while (g(0));"), (true, 2));
    assert_eq!(kinds(fast, "stack[0] = strlen((char *)code);"), (true, 2));
    assert!(!kinds("g(1)", "g(0);").0);
    assert!(!kinds(fast, "_setjmp((void *)stack);").0);
}

#[test]
fn an_interpreter_paces_once_in_each_call_and_batch_and_obeys_a_signal_at_once() {
    let project = Project::copy_of("programs");
    for clang in clangs() {
        let mut compiler = project.command("concord-cc");
        compiler.env("CONCORD_CLANG", &clang).args(["-O2", "interpreter.c", "-ointerpreter"]);
        assert_eq!(succeed(&mut compiler).stderr, "");
        assert_eq!(project.run("interpreter", &[]), "0\n101\n12801\n100\n", "{clang}");
    }
}

#[test]
fn a_loop_keeps_its_probe_in_line_however_rare_it_looks() {
    let code = assembly_of(
        "int g(void); void f(int n) { if (__builtin_expect(n, 0)) while (g()); else g(), g(); }",
    );
    let (_, the_loop) = code.split_once("Inner Loop Header").expect("there is a loop");
    let (before_call, _) = the_loop.split_once("callq").expect("the loop calls");
    assert!(before_call.contains(PACING), "{code}");
}

#[test]
fn code_that_a_profile_finds_cold_gets_small_probes() {
    let project = Project::empty();
    let source = "int g(void); void f(void) { while (g()); }";
    let flags = ["-g", "-fprofile-sample-use=profile", "-fprofile-sample-accurate"];
    for (sampled, is_in_line) in [("f", true), ("other", false)] {
        let samples: String = (0..5).map(|part| format!(" 0.{part}: 100000\n")).collect();
        fs::write(project.path("profile"), format!("{sampled}:500000:1000\n{samples}")).unwrap();
        let code = assembly_with(&project, &flags, source);
        assert!(code.contains("concord.v1.pace"), "{code}");
        assert_eq!(code.contains("%fs:"), is_in_line, "{code}");
    }
}

#[test]
fn a_whole_program_needs_no_probes_in_the_functions_that_only_pass_a_call_on() {
    let project = Project::empty();
    let layer = |name: &str, body: &str| {
        let source = format!(
            "int inner(void), middle(void); __attribute__((noinline)) int {name}(void) {{ {body} }}"
        );
        fs::write(project.path(&format!("{name}.c")), source).unwrap();
    };
    layer("inner", "extern int (*volatile hook)(void); return hook() + hook();");
    layer("middle", "return inner();");
    layer("outer", "return middle() + middle();");
    let main = "int outer(void), (*volatile hook)(void); int main(void) { return outer() + 1; }";
    fs::write(project.path("main.c"), main).unwrap();
    for (lto, has_probes) in [("-fno-lto", true), ("-flto", false)] {
        let files = ["inner.c", "middle.c", "outer.c", "main.c", "-oall"];
        succeed(project.command("concord-cc").args(["-O2", lto]).args(files));
        for function in ["inner", "middle"] {
            let mut disassemble = project.command("objdump");
            let code =
                succeed(disassemble.args([&format!("--disassemble={function}"), "all"])).stdout;
            assert!(code.contains(&format!("<{function}>:")), "{code}");
            assert_eq!(code.contains("concord.v1."), has_probes, "{code}");
        }
    }
}

#[test]
fn large_copies_are_right_and_meet_a_probe_every_eight_kibibytes() {
    let project = Project::copy_of("programs");
    let all_flags = [
        &["-O0"][..],
        &["-O2"],
        &["-O2", "-fno-builtin"],
        &["-O2", "-flto"],
        &["-O2", "-D_FORTIFY_SOURCE=3"],
    ];
    for (clang, flags) in clangs().flat_map(|clang| all_flags.map(|flags| (clang.clone(), flags))) {
        let mut compiler = project.command("concord-cc");
        compiler.env("CONCORD_CLANG", &clang).args(flags).args(["large_copies.c", "-ocopies"]);
        assert_eq!(succeed(&mut compiler).stderr, "");
        let slow_paths = project.run("copies", &[]);
        let is_enough = |line: &&str| line.parse::<u32>().unwrap() >= 1024 / 8;
        assert_eq!(
            slow_paths.lines().filter(is_enough).count(),
            3,
            "{clang} {flags:?}: {slow_paths}"
        );
    }
}

#[test]
fn a_copy_stays_a_tail_call_and_stays_whole_for_the_address_sanitizer() {
    let source =
        "void *f(void *to, void *from, unsigned long n) { return __builtin_memcpy(to, from, n); }";
    assert!(assembly_of(source).contains("jmp\tconcord.v1.memcpy"));
    let sanitized = assembly_with(&Project::empty(), &["-fsanitize=address"], source);
    assert!(sanitized.contains("__asan_memcpy"), "{sanitized}");
}

#[test]
fn a_counting_build_counts_an_entry_before_any_call_can_throw() {
    let project = Project::empty();
    fs::write(
        project.path("code.c"),
        format!("void g(void); void f(void) {{ {} }}", "g();".repeat(40)),
    )
    .unwrap();
    let mut compiler = project.command("concord-cc");
    let code =
        succeed(compiler.env("CONCORD_COUNT", "1").args(["-O2", "-S", "-o-", "code.c"])).stdout;
    let (before_calls, _) = code.split_once("callq\tg").expect("it calls");
    assert_eq!(before_calls.matches("ConcordSite").count(), 2, "{code}");
}

#[test]
fn a_function_that_must_keep_every_register_gets_no_probes() {
    for (attribute, has_probes) in
        [("used", true), ("no_caller_saved_registers", false), ("interrupt", false)]
    {
        let code = assembly_of(&format!(
            r#"volatile int go;
            __attribute__(({attribute}, target("general-regs-only")))
            void f(void *frame) {{ while (go); }}"#
        ));
        assert_eq!(code.contains("concord.v1."), has_probes, "{code}");
    }
}

#[test]
fn objects_share_one_copy_of_each_shared_probe() {
    let project = Project::empty();
    fs::write(project.path("a.c"), "void f(volatile int *go) { while (*go); }").unwrap();
    fs::write(project.path("b.c"), "volatile int go; int main(void) { while (go); }").unwrap();
    succeed(project.command("concord-cc").args(["-O2", "a.c", "b.c", "-oboth"]));
    let symbols = succeed(project.command("nm").arg("both")).stdout;
    assert_eq!(symbols.matches("concord.v1.pace32").count(), 1, "{symbols}");
}
