//! A terminal's screen, for a viewer that has no terminal of its own.

use std::num::NonZeroU16;

use serde::Serialize;
use vt100::{Cell, Color, Parser};

/// The size that firmware draws its menus in.
const ROWS: NonZeroU16 = NonZeroU16::new(25).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(80).unwrap();
const EARLIER_LINES: usize = 500;
const ESCAPE: u8 = 0x1b;
const MOST_DIGITS: usize = 3;
const WHITE: u8 = 7;
const BRIGHT: u8 = 8;

pub struct Screen {
    parser: Parser,
    /// Within a control sequence, how many digits its current number has had.
    digits: Option<usize>,
    is_after_escape: bool,
}

#[derive(Serialize)]
pub struct Picture {
    /// The lines that have scrolled off, oldest first.
    earlier: Vec<String>,
    rows: Vec<Vec<Run>>,
}

/// Text, and its foreground and background among the 16 colours of ANSI.
#[derive(Serialize)]
struct Run(String, u8, u8);

impl Default for Screen {
    fn default() -> Self {
        Self { parser: Parser::new(ROWS, COLUMNS, EARLIER_LINES), digits: None, is_after_escape: false }
    }
}

impl Screen {
    pub fn write(&mut self, bytes: &[u8]) {
        let kept = Vec::from_iter(bytes.iter().copied().filter(|&byte| self.keeps(byte)));
        self.parser.process(&kept);
    }

    /// Cuts a control sequence's numbers short. Otherwise eight bytes could have a character written 65,535 times.
    fn keeps(&mut self, byte: u8) -> bool {
        self.digits = match (byte, self.digits) {
            (b'[', _) if self.is_after_escape => Some(0),
            // A mode's number, such as 1049, is no count.
            (b'?', Some(0)) => None,
            (b'0'..=b'9', Some(digits)) => Some(digits.saturating_add(1)),
            (b';' | b':', Some(_)) => Some(0),
            (b'@'..=b'~', _) => None,
            (_, digits) => digits,
        };
        // A terminal passes over other control characters, even within a sequence.
        self.is_after_escape = byte == ESCAPE || (self.is_after_escape && !(b' '..=b'~').contains(&byte));
        !byte.is_ascii_digit() || self.digits.is_none_or(|digits| digits <= MOST_DIGITS)
    }

    pub fn picture(&mut self) -> Picture {
        let screen = self.parser.screen_mut();
        let earlier = (1..=screen.scrollback_len()).rev().filter_map(|offset| {
            screen.set_scrollback(offset);
            screen.rows(0, COLUMNS.get()).next()
        });
        let earlier = earlier.collect();
        screen.set_scrollback(0);
        let cursor = Some(screen.cursor_position()).filter(|_| !screen.hide_cursor());
        let row = |row| {
            let mut runs = Vec::<Run>::new();
            for column in 0..COLUMNS.get() {
                let Some(cell) = screen.cell(row, column).filter(|it| !it.is_wide_continuation()) else {
                    continue;
                };
                let (ink, paper) = colours(cell, cursor == Some((row, column)));
                let text = if cell.has_contents() { cell.contents() } else { " " };
                match runs.last_mut().filter(|run| (run.1, run.2) == (ink, paper)) {
                    Some(run) => run.0.push_str(text),
                    None => runs.push(Run(text.into(), ink, paper)),
                }
            }
            runs
        };
        Picture { earlier, rows: (0..ROWS.get()).map(row).collect() }
    }
}

fn colours(cell: &Cell, has_cursor: bool) -> (u8, u8) {
    let index = |colour, default| match colour {
        Color::Idx(index @ ..16) => index,
        _ => default,
    };
    let ink = index(cell.fgcolor(), WHITE) | if cell.bold() { BRIGHT } else { 0 };
    let paper = index(cell.bgcolor(), 0);
    if cell.inverse() == has_cursor { (ink, paper) } else { (paper, ink) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_menu_is_drawn_in_place_and_what_scrolls_off_is_kept() {
        let mut screen = Screen::default();
        (0..600).for_each(|line| screen.write(format!("line {line}\r\n").as_bytes()));
        screen.write(b"\x1b[2J\x1b[?25l\x1b[2;3H\x1b[1;33;44mBoot\x1b[0;7m<b>");
        let picture = json!(screen.picture());
        assert_eq!(
            (&picture["earlier"][0], &picture["earlier"][499]),
            (&json!("line 76"), &json!("line 575"))
        );
        assert_eq!(
            picture["rows"][1],
            json!([["  ", 7, 0], ["Boot", 11, 4], ["<b>", 0, 7], [" ".repeat(71), 7, 0]])
        );
    }

    #[test]
    fn a_few_bytes_cannot_ask_for_much_work() {
        let mut screen = Screen::default();
        [&b"123456 x\x1b\0[65"[..], b"\x00535b"].iter().for_each(|part| screen.write(part));
        let text = screen.parser.screen().contents();
        assert_eq!((&text[..8], text.matches('x').count()), ("123456 x", 1 + 655));
    }
}
