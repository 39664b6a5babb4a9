//! Keeps warnings from flooding the user.

use crate::Message;

const MOST_WARNINGS: usize = 10;

/// Admits each warning once, and only the first few.
#[derive(Default)]
pub struct WarningFilter(Vec<Message>);

impl WarningFilter {
    pub fn admits(&mut self, warning: &Message) -> bool {
        let is_new = self.0.len() < MOST_WARNINGS && !self.0.contains(warning);
        self.0.extend(is_new.then(|| warning.clone()));
        is_new
    }
}
