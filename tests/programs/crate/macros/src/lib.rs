#[proc_macro]
pub fn loop_in_macro(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    input
}
