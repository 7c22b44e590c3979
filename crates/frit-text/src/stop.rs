use frit_base::{Result, ensure};

const MAX_STOPS: usize = 64;
const MAX_BYTES: usize = 1024;

/// Ends a stream of text at the first stop string, and lets no part of one through.
pub struct StopStrings {
    stops: Vec<String>,
    /// The start of what may become a stop string.
    held: String,
}

impl StopStrings {
    /// Watches for any of `stops`: at most 64, of 1,024 bytes each.
    pub fn new(stops: Vec<String>) -> Result<Self> {
        let (count, longest) = (stops.len(), stops.iter().map(String::len).max().unwrap_or(0));
        ensure!(count <= MAX_STOPS, Limit, "{count} stop strings are over the limit of {MAX_STOPS}");
        ensure!(longest <= MAX_BYTES, Limit, "a stop string of {longest} bytes is over the limit of {MAX_BYTES}");
        ensure!(stops.iter().all(|stop| !stop.is_empty()), Input, "a stop string cannot be empty");
        Ok(Self { stops, held: String::new() })
    }

    /// Replaces `text`, the stream's next piece, with what is safe to send. Returns whether the stream has ended.
    pub fn filter(&mut self, text: &mut String) -> bool {
        text.insert_str(0, &self.held);
        self.held.clear();
        if let Some(start) = self.stops.iter().filter_map(|stop| text.find(stop)).min() {
            text.truncate(start);
            return true;
        }
        let mut starts = text.char_indices().map(|(start, _)| start);
        if let Some(start) = starts.find(|&start| self.stops.iter().any(|stop| stop.starts_with(&text[start..]))) {
            self.held.extend(text.drain(start..));
        }
        false
    }

    /// Appends to `text` what was held back for a stop string that never came.
    pub fn finish(&mut self, text: &mut String) {
        text.extend(self.held.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::StopStrings;

    fn sent(stops: &[&str], pieces: &[&str]) -> Vec<String> {
        let mut stops = StopStrings::new(stops.iter().map(|&stop| stop.into()).collect()).unwrap();
        let mut sent = Vec::new();
        for &piece in pieces {
            sent.push(piece.into());
            if stops.filter(sent.last_mut().unwrap()) {
                break;
            }
        }
        stops.finish(sent.last_mut().unwrap());
        sent
    }

    #[test]
    fn no_part_of_a_stop_string_is_sent() {
        assert_eq!(sent(&["5 6 7"], &["4", " 5", " 6", " 7", " 8"]), ["4", " ", "", ""]);
        assert_eq!(sent(&["aab"], &["a", "a", "a", "b"]), ["", "", "a", ""]);
        assert_eq!(sent(&["c", "éb"], &["aébc"]), ["a"]);
    }

    #[test]
    fn everything_else_is_sent() {
        assert_eq!(sent(&["\n"], &["Why", "?\n", "So"]), ["Why", "?"]);
        assert_eq!(sent(&["5 6 7"], &["5", " 6", " 8", " 5"]), ["", "", "5 6 8", " 5"]);
        assert!(StopStrings::new(vec![String::new()]).is_err());
    }
}
