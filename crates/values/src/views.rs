//! Short string views to ordinary strings, which is a fifth of reading a table from Parquet.

use arrow_array::{Array, StringArray, StringViewArray};
use arrow_buffer::OffsetBuffer;
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};

/// A string up to this long is copied with the bytes that follow it, which the next overwrites. That
/// takes two instructions, where Arrow's cast calls `memcpy`.
const SHORT: usize = 32;

/// `None` if the strings are long on average or too many, or if a null has a view that is not empty.
pub(crate) fn short_strings(array: &StringViewArray) -> Option<StringArray> {
    let (views, buffers) = (array.views(), array.data_buffers());
    let is_stale = |row: usize| views[row] != 0;
    if array.nulls().is_some_and(|nulls| (!nulls.inner()).set_indices().any(is_stale)) {
        return None;
    }
    let total: usize = views.iter().map(|view| *view as u32 as usize).sum();
    if total > SHORT * views.len() || i32::try_from(total).is_err() {
        return None;
    }
    let (mut bytes, mut end) = (vec![0; total + SHORT], 0);
    let mut offsets = Vec::with_capacity(views.len() + 1);
    offsets.push(0);
    offsets.extend(views.iter().map(|&view| {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        let (out, count) = (&mut bytes[end..], length as usize);
        if length <= MAX_INLINE_VIEW_LEN {
            out[..16].copy_from_slice(&(view >> 32).to_le_bytes());
        } else {
            let from = &buffers[buffer_index as usize][offset as usize..];
            match from.first_chunk::<SHORT>().filter(|_| count <= SHORT) {
                Some(chunk) => out[..SHORT].copy_from_slice(chunk),
                None => out[..count].copy_from_slice(&from[..count]),
            }
        }
        end += count;
        end as i32
    }));
    bytes.truncate(total);
    StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), array.nulls().cloned())
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_any_length_keep_their_values_and_nulls() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = || {
                let letters = (0..random.usize(..30)).map(|_| ['a', 'b', 'é'][random.usize(..3)]);
                Some(String::from_iter(letters)).filter(|text| text.len() % 7 > 0)
            };
            let texts: Vec<_> = (0..50).map(|_| text()).collect();
            let views = StringViewArray::from(texts.clone()).slice(3, 47);
            assert_eq!(short_strings(&views).unwrap(), StringArray::from(texts[3..].to_vec()));
        }
    }
}
