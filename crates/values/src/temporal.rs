//! Dates, times and durations in ISO 8601, over the whole range of Arrow's integers.
//!
//! chrono stops at the year 262,143, which a timestamp in seconds or a sentinel value passes.

use arrow_schema::{DataType, TimeUnit};

const DAY: i64 = 86_400;

/// What an integer counts. The `u32` is the number of decimal places of a second.
#[derive(Clone, Copy)]
pub enum Temporal {
    Date,
    DateInMillis,
    Time(u32),
    Timestamp(u32),
    /// A timestamp with a zone. It is written in UTC; the zone stays in the schema.
    Instant(u32),
    Duration(u32),
}

impl Temporal {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let places = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        Some(match data_type {
            DataType::Date32 => Self::Date,
            DataType::Date64 => Self::DateInMillis,
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time(places(unit)),
            DataType::Timestamp(unit, None) => Self::Timestamp(places(unit)),
            DataType::Timestamp(unit, Some(_)) => Self::Instant(places(unit)),
            DataType::Duration(unit) => Self::Duration(places(unit)),
            _ => return None,
        })
    }

    pub fn write(self, value: i64, out: &mut Vec<u8>) {
        match self {
            Self::Date => write_date(value, out),
            Self::DateInMillis if value % (DAY * 1000) == 0 => write_date(value / DAY / 1000, out),
            Self::DateInMillis => Self::Timestamp(3).write(value, out),
            Self::Time(places) => {
                if value < 0 {
                    out.push(b'-');
                }
                let (ticks, second) = (value.unsigned_abs(), 10u64.pow(places));
                for (part, mark) in
                    [(ticks / second / 3600, b':'), (ticks / second / 60 % 60, b':')]
                {
                    write_padded(part, 2, out);
                    out.push(mark);
                }
                write_seconds(ticks % (60 * second), 2, places, out);
            }
            Self::Timestamp(places) => {
                let day = DAY * 10i64.pow(places);
                write_date(value.div_euclid(day), out);
                out.push(b'T');
                Self::Time(places).write(value.rem_euclid(day), out);
            }
            Self::Instant(places) => {
                Self::Timestamp(places).write(value, out);
                out.extend_from_slice(b"+00:00");
            }
            Self::Duration(places) => {
                out.extend_from_slice(if value < 0 { b"-PT" } else { b"PT" });
                write_seconds(value.unsigned_abs(), 1, places, out);
                out.push(b'S');
            }
        }
    }

    /// `None` if the text is not of this kind, or holds more than the type can.
    pub fn parse(self, text: &[u8]) -> Option<i64> {
        let mut text = Reader(text);
        let value = match self {
            Self::Date => text.date()?,
            Self::DateInMillis => text.timestamp(3)?,
            Self::Time(places) => text.sign() * text.clock(places, i128::MAX)?,
            Self::Timestamp(places) => text.timestamp(places)?,
            Self::Instant(places) => text.timestamp(places)? - text.offset()? * 10i128.pow(places),
            Self::Duration(places) => {
                let sign = text.sign();
                text.0 = text.0.strip_prefix(b"PT")?.strip_suffix(b"S")?;
                sign * (text.number(1, 20)? * 10i128.pow(places) + text.fraction(places)?)
            }
        };
        text.0.is_empty().then_some(value)?.try_into().ok()
    }
}

fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    if width == 2 && value < 100 {
        return out.extend_from_slice(&[b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

fn write_seconds(ticks: u64, width: usize, places: u32, out: &mut Vec<u8>) {
    write_padded(ticks / 10u64.pow(places), width, out);
    if places > 0 {
        out.push(b'.');
        write_padded(ticks % 10u64.pow(places), places as usize, out);
    }
}

// The calendar repeats every 400 years. Counting years from March puts the leap day last.
const ERA: i64 = 146_097;
const MARCH_OF_YEAR_ZERO: i64 = -719_468;

fn civil(days: i64) -> (i64, i64, i64) {
    let days = days - MARCH_OF_YEAR_ZERO;
    let of_era = days.rem_euclid(ERA);
    let years = (of_era - of_era / 1460 + of_era / 36_524 - of_era / (ERA - 1)) / 365;
    let of_year = of_era - (365 * years + years / 4 - years / 100);
    let months = (5 * of_year + 2) / 153;
    let year = 400 * days.div_euclid(ERA) + years + i64::from(months >= 10);
    (year, (months + 2) % 12 + 1, of_year - (153 * months + 2) / 5 + 1)
}

fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    let year = year - i64::from(month <= 2);
    let years = year.rem_euclid(400);
    let of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let of_era = 365 * years + years / 4 - years / 100 + of_year;
    ERA * year.div_euclid(400) + of_era + MARCH_OF_YEAR_ZERO
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil(days);
    if !(0..10_000).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
    }
    write_padded(year.unsigned_abs(), 4, out);
    for part in [month, day] {
        out.push(b'-');
        write_padded(part as u64, 2, out);
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    fn sign(&mut self) -> i128 {
        if !self.eat(b'+') && self.eat(b'-') { -1 } else { 1 }
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i128> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= least).then(|| digits.iter().fold(0, |n, d| n * 10 + i128::from(d - b'0')))
    }

    fn after(&mut self, mark: u8) -> Option<i128> {
        self.eat(mark).then(|| self.number(2, 2))?
    }

    fn fraction(&mut self, places: u32) -> Option<i128> {
        if !self.eat(b'.') {
            return Some(0);
        }
        let before = self.0.len();
        let value = self.number(0, places as usize)?;
        let read = (before - self.0.len()) as u32;
        while self.eat(b'0') {}
        Some(value * 10i128.pow(places - read))
    }

    fn date(&mut self) -> Option<i128> {
        let year = (self.sign() * self.number(4, 12)?) as i64;
        let (month, day) = (self.after(b'-')? as i64, self.after(b'-')? as i64);
        let days = days_since_epoch(year, month, day);
        (civil(days) == (year, month, day)).then_some(days.into())
    }

    fn clock(&mut self, places: u32, hours_below: i128) -> Option<i128> {
        let (hour, minute) = (self.number(2, 16)?, self.after(b':')?);
        let (second, fraction) = match self.0.first() {
            Some(b':') => (self.after(b':')?, self.fraction(places)?),
            _ => (0, 0),
        };
        (hour < hours_below && minute < 60 && second < 60)
            .then(|| (hour * 3600 + minute * 60 + second) * 10i128.pow(places) + fraction)
    }

    fn timestamp(&mut self, places: u32) -> Option<i128> {
        let midnight = self.date()? * i128::from(DAY) * 10i128.pow(places);
        let timed = self.eat(b'T') || self.eat(b' ');
        Some(midnight + if timed { self.clock(places, 24)? } else { 0 })
    }

    /// Seconds east of UTC.
    fn offset(&mut self) -> Option<i128> {
        if self.eat(b'Z') {
            return Some(0);
        }
        let sign = matches!(self.0.first()?, b'+' | b'-').then(|| self.sign())?;
        let hours = self.number(2, 2)?;
        self.eat(b':');
        let minutes = if self.0.is_empty() { 0 } else { self.number(2, 2)? };
        Some(sign * (hours * 3600 + minutes * 60))
    }
}

#[cfg(test)]
mod tests {
    use super::Temporal::*;

    #[test]
    fn every_value_reads_back() {
        let mut random = fastrand::Rng::with_seed(2);
        for kind in [DateInMillis, Time(9), Timestamp(0), Timestamp(9), Instant(6), Duration(3)] {
            let values = (0..2000).map(|_| random.i64(..) >> random.u32(..64));
            for value in values.chain([i64::MIN, i64::MAX, 0]) {
                let mut text = Vec::new();
                kind.write(value, &mut text);
                assert_eq!(kind.parse(&text), Some(value), "{}", text.escape_ascii());
            }
        }
    }

    #[test]
    fn text_that_the_type_cannot_hold_is_refused() {
        assert_eq!(Date.parse(b"2024-02-29"), Some(19_782));
        assert_eq!(Instant(0).parse(b"1970-01-01 01:00:00+01:00"), Some(0));
        assert_eq!(Date.parse(b"2023-02-29"), None);
        assert_eq!(Timestamp(3).parse(b"2024-01-01T00:00:00.0001"), None);
        assert_eq!(Timestamp(0).parse(b"2024-01-01T00:00:00Z"), None);
        assert_eq!(Instant(0).parse(b"2024-01-01T00:00:00"), None);
    }
}
