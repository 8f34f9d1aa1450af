//! Turns a file's bytes into UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// No UTF-8 has this byte.
const INVALID: u8 = 0xff;

/// Reads UTF-8, or UTF-16 that begins with a byte order mark.
///
/// Input that is not valid comes out as bytes that are not valid, so that its line is refused.
/// `encoding_rs_io` would put U+FFFD in its place, which would change a job's text unseen.
pub(crate) fn decode(input: impl Read) -> impl BufRead {
    let input = BufReader::new(input);
    BufReader::new(Decoded { input, decoder: UTF_8.new_decoder(), ended: false })
}

struct Decoded<R> {
    input: BufReader<R>,
    decoder: Decoder,
    ended: bool,
}

impl<R: Read> Read for Decoded<R> {
    /// `text` is a [`BufReader`]'s buffer, so it has room for a character and an [`INVALID`].
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        let (room, mut length) = (text.len() - 1, 0);
        // A pipe may deliver only a part of a character.
        while length == 0 && !self.ended {
            let bytes = self.input.fill_buf()?;
            self.ended = bytes.is_empty();
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(
                bytes,
                &mut text[..room],
                self.ended,
            );
            self.input.consume(read);
            length = written;
            if let DecoderResult::Malformed(..) = result {
                text[length] = INVALID;
                length += 1;
            }
        }
        Ok(length)
    }
}
