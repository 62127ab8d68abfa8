//! Cutting text into words.

use crate::prelude::*;

impl<T: AsRef<str> + Send + 'static> Flow<T> {
    /// Cuts each text into its runs of letters and digits, as [`char::is_alphanumeric`] sees them.
    /// Case is kept, and no word spans two items. A combining mark that is no letter, such as a
    /// decomposed accent or a virama, ends a word: use [`words_with`](Self::words_with) for those.
    ///
    /// Emits, backpressures and finishes as [`flat_map`](Self::flat_map) does.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let words = p.iter(["Tee, and", "2 cafés."]).words().collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(words.get()?, ["Tee", "and", "2", "cafés"]);
    /// # Ok(()) }
    /// ```
    pub fn words(self) -> Flow<String> {
        self.words_with(char::is_alphanumeric)
    }

    /// [`words`](Self::words) with your own rule for which characters belong to a word. It is named
    /// like `words`.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let words = p.iter(["it's a tee"]).words_with(|c| !c.is_whitespace()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(words.get()?, ["it's", "a", "tee"]);
    /// # Ok(()) }
    /// ```
    pub fn words_with(
        self,
        in_word: impl Fn(char) -> bool + Clone + Send + 'static,
    ) -> Flow<String> {
        self.flat_map_as("words", move |text| words_of(text, in_word.clone()))
    }
}

pub(crate) fn words_of(
    text: impl AsRef<str>,
    in_word: impl Fn(char) -> bool,
) -> impl Iterator<Item = String> {
    let mut read = 0;
    std::iter::from_fn(move || {
        let text = text.as_ref();
        let rest = text[read..].trim_start_matches(|c| !in_word(c));
        let word = rest.split(|c| !in_word(c)).next().filter(|word| !word.is_empty())?;
        read = text.len() - rest.len() + word.len();
        Some(word.to_owned())
    })
}
