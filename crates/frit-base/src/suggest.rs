use crate::{Result, error};

/// How many known names a message lists.
const LISTED: usize = 16;

/// Words the complaint about a name that is not among the `known` ones, and suggests the nearest.
pub fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let name: String = name.chars().take(200).collect();
    let lower = name.to_lowercase();
    let nearest = known
        .iter()
        .filter(|other| other.len() <= 2 * name.len() + 2)
        .map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other))
        .min_by_key(|&(distance, _)| distance)
        .filter(|&(distance, _)| distance <= name.len().div_ceil(3));
    let advice = match nearest {
        Some((_, other)) => format!("; did you mean '{other}'?"),
        None if known.is_empty() => "; there are none".to_owned(),
        None if known.len() <= LISTED => format!("; known: {}", known.join(", ")),
        None => String::new(),
    };
    format!("unknown {what} '{name}'{advice}")
}

/// The choice that has this name, in any letter case.
pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let names = choices.iter().map(|(known, _)| known);
    found.map(|&(_, choice)| choice).ok_or_else(|| error!(Input, "{}", unknown(what, name, names)))
}

#[cfg(test)]
mod tests {
    use super::unknown;

    #[test]
    fn suggests_a_near_name_and_otherwise_lists_them() {
        let known = ["input_ids", "mask"];
        assert_eq!(unknown("input", "Input_id", known), "unknown input 'Input_id'; did you mean 'input_ids'?");
        assert_eq!(unknown("input", "pixels", known), "unknown input 'pixels'; known: input_ids, mask");
    }
}
