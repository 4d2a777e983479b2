//! Lines as an editor counts them. A line ends with LF, CRLF or CR, and the parsers count only LF.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

/// The line ends in `bytes`.
pub(crate) fn count(bytes: &[u8]) -> u64 {
    let ends = |at: &usize| match bytes[*at] {
        b'\r' => bytes.get(at + 1) != Some(&b'\n'),
        byte => byte == b'\n',
    };
    (0..bytes.len()).filter(ends).count() as u64
}

pub(crate) fn skip(reader: &mut impl BufRead, mut lines: usize) -> io::Result<()> {
    while lines > 0
        && let Some(&byte) = reader.fill_buf()?.first()
    {
        reader.consume(1);
        let goes_on = byte == b'\r' && reader.fill_buf()?.first() == Some(&b'\n');
        lines -= usize::from(b"\r\n".contains(&byte) && !goes_on);
    }
    Ok(())
}

/// Where the lines end in what a [`Counted`] has read.
#[derive(Clone, Default)]
pub(crate) struct Lines(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    /// The offsets after the line ends that nobody has asked about.
    ends: VecDeque<u64>,
    passed: u64,
    read: u64,
    last: u8,
}

impl Lines {
    pub(crate) fn count<R: Read>(reader: R) -> (Counted<R>, Self) {
        let lines = Self::default();
        (Counted { reader, lines: lines.clone() }, lines)
    }

    /// The line, from 1, of the byte before `offset`. Each call's offset is at least the last one's.
    pub(crate) fn before(&self, offset: u64) -> u64 {
        let mut state = self.0.borrow_mut();
        while state.ends.pop_front_if(|end| *end < offset).is_some() {
            state.passed += 1;
        }
        state.passed + 1
    }

    /// The line of the last byte that was read.
    pub(crate) fn current(&self) -> u64 {
        let read = self.0.borrow().read;
        self.before(read)
    }
}

pub(crate) struct Counted<R> {
    reader: R,
    lines: Lines,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let state = &mut *self.lines.0.borrow_mut();
        for &byte in &buffer[..count] {
            state.read += 1;
            match (state.last, byte) {
                (b'\r', b'\n') => state.ends.back_mut().into_iter().for_each(|end| *end += 1),
                (_, b'\r' | b'\n') => state.ends.push_back(state.read),
                _ => {}
            }
            state.last = byte;
        }
        Ok(count)
    }
}
