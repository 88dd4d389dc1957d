//! Compressors. Each packs some prose at its default level and unpacks it again.

use std::io::Read;

use concord_probe_benchmark::{Job, input};

fn round_trip(
    bytes: usize,
    mut pack: impl FnMut(&[u8]) -> Vec<u8> + 'static,
    mut unpack: impl FnMut(&[u8], usize) -> Vec<u8> + 'static,
) -> Job {
    let text = input::prose(bytes).into_bytes();
    Box::new(move |output| {
        let packed = pack(&text);
        output.add(&packed);
        output.add(&unpack(&packed, text.len()));
    })
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

#[cfg(feature = "zstd")]
pub(crate) fn zstd() -> Job {
    let mut packer = zstd::bulk::Compressor::new(3).unwrap();
    let mut unpacker = zstd::bulk::Decompressor::new().unwrap();
    round_trip(
        256 << 10,
        move |text| packer.compress(text).unwrap(),
        move |packed, len| unpacker.decompress(packed, len).unwrap(),
    )
}

#[cfg(feature = "zlib")]
pub(crate) fn zlib() -> Job {
    fn call(
        function: unsafe extern "C" fn(*mut u8, *mut u64, *const u8, u64) -> i32,
        source: &[u8],
        room: usize,
    ) -> Vec<u8> {
        let (mut result, mut len) = (vec![0; room], room as u64);
        // SAFETY: both buffers are passed with their lengths.
        let status = unsafe {
            function(result.as_mut_ptr(), &mut len, source.as_ptr(), source.len() as u64)
        };
        assert_eq!(status, 0);
        result.truncate(len as usize);
        result
    }
    round_trip(
        48 << 10,
        |text| call(libz_sys::compress, text, text.len()),
        |packed, len| call(libz_sys::uncompress, packed, len),
    )
}

#[cfg(feature = "bzip2")]
pub(crate) fn bzip2() -> Job {
    use bzip2::bufread::{BzDecoder, BzEncoder};
    round_trip(
        24 << 10,
        |text| read_all(BzEncoder::new(text, Default::default())),
        |packed, _| read_all(BzDecoder::new(packed)),
    )
}

#[cfg(feature = "lz4")]
pub(crate) fn lz4() -> Job {
    round_trip(
        512 << 10,
        |text| lz4::block::compress(text, None, true).unwrap(),
        |packed, _| lz4::block::decompress(packed, None).unwrap(),
    )
}

/// At level 1, since the default's time would go into clearing 90 MB of tables.
#[cfg(feature = "xz")]
pub(crate) fn xz() -> Job {
    use liblzma::bufread::{XzDecoder, XzEncoder};
    round_trip(
        32 << 10,
        |text| read_all(XzEncoder::new(text, 1)),
        |packed, _| read_all(XzDecoder::new(packed)),
    )
}

#[cfg(feature = "miniz_oxide")]
pub(crate) fn miniz_oxide() -> Job {
    use miniz_oxide::{deflate, inflate};
    round_trip(
        48 << 10,
        |text| deflate::compress_to_vec(text, 6),
        |packed, _| inflate::decompress_to_vec(packed).unwrap(),
    )
}
