//! What to say about a word that is not one of those allowed.

/// "unknown key `stage`; did you mean `stages`?", or the whole list where nothing is near.
pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let shown = excerpt(word);
    let likeness = |candidate: &&str| strsim::jaro_winkler(&shown.to_ascii_lowercase(), candidate);
    let nearest = known.iter().copied().max_by(|left, right| likeness(left).total_cmp(&likeness(right)));
    match nearest.filter(|nearest| likeness(nearest) > 0.75) {
        Some(nearest) => format!("unknown {what} `{shown}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{shown}`; use one of {}", known.join(", ")),
    }
}

/// The start of a user's text, on one line and short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    const CHARS: usize = 60;
    let mut shown: String = text.chars().take(CHARS).map(|char| if char.is_control() { ' ' } else { char }).collect();
    if text.chars().nth(CHARS).is_some() {
        shown.push_str("...");
    }
    shown
}
