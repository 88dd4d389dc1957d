//! Calls a function of the crate `analysed` on seeded inputs. `--cfg` names it.

mod trace;

use trace::{below, trace};

fn main() {
    let text = |len| String::from_iter((0..len).map(|_| ['a', 'b', ' ', 'é', '"', '\\', '€'][below(7) as usize]));
    for _ in 0..40 {
        let len = below(12);
        let (one, other) = (text(len), text(len + below(3) / 2));
        let arguments = format!("bytes({:?}), bytes({:?})", one.as_bytes(), other.as_bytes());
        #[cfg(hamming)]
        trace(arguments, || analysed::hamming(&one, &other));
        #[cfg(levenshtein)]
        trace(arguments, || analysed::levenshtein(&one, &other));
        #[cfg(split)]
        trace(format!("bytes({:?})", one.as_bytes()), || analysed::split(&one));
        #[cfg(adler32_slice)]
        {
            let bytes = vec![7; (below(40) * below(40)) as usize];
            trace(format!("bytes({bytes:?})"), || analysed::adler32_slice(&bytes));
        }
        #[cfg(parse_http_date)]
        {
            let dates = ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", " Sun Nov  6 08:49:37 1994"];
            let mut date = dates[below(3) as usize].as_bytes().to_vec();
            if below(2) == 0 {
                date[below(24) as usize] = b"1 x"[below(3) as usize];
            }
            let text = str::from_utf8(&date).unwrap();
            trace(format!("bytes({date:?})"), || analysed::parse_http_date(text));
        }
        #[cfg(parse_chunk_size)]
        {
            let line = Vec::from_iter((0..below(12)).map(|_| b"19aF ;\r\n"[below(8) as usize]));
            trace(format!("bytes({line:?})"), || analysed::parse_chunk_size(&line));
        }
    }
}
