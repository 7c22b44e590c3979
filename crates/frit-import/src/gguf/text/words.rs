//! How each family of BPE vocabularies cuts text into words. A GGUF file holds only a name for it.
//!
//! The patterns follow those in llama.cpp, but tell small letters from capitals in every script, which it cannot.

use frit_base::{Result, error, unknown};

#[derive(Clone, Copy)]
pub struct Words {
    names: &'static [&'static str],
    /// Each cuts the pieces that the one before it left.
    pub patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    pub whole: bool,
    /// Whether text starts with BOS, if the file does not say.
    pub bos: bool,
    /// Whether tokens are made of bytes. If not, they are made of characters, with `▁` for a space.
    pub byte_level: bool,
}

impl Words {
    /// Finds a value of `tokenizer.ggml.pre`.
    pub fn named(name: &str) -> Result<Self> {
        let known = FAMILIES.iter().flat_map(|family| family.names);
        let found = FAMILIES.iter().find(|family| family.names.contains(&name));
        found.copied().ok_or_else(|| error!(Unsupported, "{}", unknown("GGUF pre-tokenizer", name, known)))
    }

    const fn whole(self) -> Self {
        Self { whole: true, ..self }
    }

    const fn bos(self) -> Self {
        Self { bos: true, ..self }
    }

    const fn of_characters(self) -> Self {
        Self { byte_level: false, ..self }
    }
}

const fn cut(names: &'static [&'static str], patterns: &'static [&'static str]) -> Words {
    Words { names, patterns, whole: false, bos: false, byte_level: true }
}

/// SentencePiece merges across the whole text.
pub const SENTENCE_PIECE: Words = cut(&[], &[]).of_characters().bos();

/// Joins alternatives, and ends them as most patterns end: a run of spaces leaves its last to the next word.
macro_rules! any {
    ($($alternative:expr),+) => { concat!($($alternative, "|",)+ r"\s+(?!\S)|\s+") };
}

/// The pattern of GPT-4, with other letters and digits.
macro_rules! gpt4 {
    ($letters:literal, $digits:literal) => {
        any!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            concat!(r"[^\r\n\p{L}\p{N}]?", $letters),
            $digits,
            r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
        )
    };
}

/// A word that ends where a capital follows a small letter, and then its suffix.
macro_rules! cased {
    () => {
        cased!("")
    };
    (contracted) => {
        cased!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?")
    };
    ($suffix:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
        )
    };
}

/// The pattern of GPT-4o, with other words and digits.
macro_rules! gpt4o {
    ($word:expr, $digits:literal) => {
        any!($word, $digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+")
    };
}

/// The pattern of DeepSeek V3, with another end.
macro_rules! deepseek3 {
    ($rest:literal) => {
        any!(r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+", $rest)
    };
}

const GPT2: &str = any!(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+");
const LLAMA3: &str = gpt4!(r"\p{L}+", r"\p{N}{1,3}");
const QWEN2: &str = gpt4!(r"\p{L}+", r"\p{N}");
const GPT4O: &str = gpt4o!(cased!(contracted), r"\p{N}{1,3}");
const DEEPSEEK3: &str = deepseek3!(r" ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+");
const BLOOM: &str = r" ?[^(\s|.,!?…。，、।\x{6d4}،)]+";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = r"\p{N}{1,3}";
const LINES: &str = r"\n+";
const HAN_AND_KANA: &str = r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+";
const DEEPSEEK_ASIAN: &str = r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+";
const DEEPSEEK_LETTERS: &str = r"\s?[A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-ʓʕ-ʯͰ-ͳͶͷͻ-ͽͿΆΈ-ΊΌΎ-ΡΣ-ϵϷ-ҁҊ-ԯԱ-ՖႠ-ჅᎠ-Ᏽᏸ-ᏽᲐ-ᲺᲽ-Ჿᴀ-ᴫᵫ-ᵷᵹ-ᶚḀ-ἕἘ-Ἕἠ-ὅὈ-Ὅὐ-ὗὙὛὝὟ-\x{1f7d}ᾀ-ᾴᾶ-ᾼ\x{1fbe}ῂ-ῄῆ-ῌῐ-\x{1fd3}ῖ-\x{1fdb}ῠ-Ῥῲ-ῴῶ-ῼℂℇℊ-ℓℕℙ-ℝℤ\x{2126}ℨ\x{212a}-ℭℯ-ℴℹℼ-ℿⅅ-ⅉⅎↃↄⰀ-ⱻⱾ-ⳤⳫ-ⳮⳲⳳꙀ-ꙭꚀ-ꚛꜢ-ꝯꝱ-ꞇꞋ-ꞎꭰ-ꮿﬀ-ﬆﬓ-ﬗＡ-Ｚａ-ｚ\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]+";
const AFMOE_ASIAN: &str = r"[一-鿿㐀-䶿豈-\x{faff}\x{3040}-ゟ゠-ヿ･-ﾟ\x{2f00}-\x{2fdf}เ-\x{e7f}\x{e80}-\x{eff}ក-\x{17ff}က-\x{109f}ꩠ-ꩿꧠ-\x{a9ff}가-\x{d7af}ᄀ-ᇿ]+";

#[rustfmt::skip]
const FAMILIES: &[Words] = &[
    cut(&[
        "gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "gigachat", "a.x-4.0", "mellum", "exaone4",
        "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code",
    ], &[GPT2]),
    cut(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"], &[DIGIT, GPT2]),
    cut(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
    cut(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
    cut(&["chameleon"], &[
        "<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]| {4}| {2}", DIGIT, r"[\p{P}!-/:-@\[-`{-~]", GPT2,
    ]).bos(),

    cut(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2"], &[LLAMA3]).whole().bos(),
    cut(&["glm4", "glm5"], &[LLAMA3]).whole(),
    cut(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[LLAMA3]),
    cut(&[
        "qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan", "solar-open", "grok-2",
        "bailingmoe", "bailingmoe2", "llada-moe",
    ], &[QWEN2]),
    cut(&["qwen35"], &[any!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+"
    )]),
    cut(&["laguna"], &[LINES, QWEN2]),
    cut(&["minicpm5"], &[THREE_DIGITS, gpt4!(r"\p{L}+", r"\p{N}+")]).whole(),
    cut(&["k2-horizon"], &[gpt4!(r"[\p{L}\p{M}\x{200c}\x{200d}]+", r"\p{N}{1,3}")]),
    cut(&["ufakzeka"], &[any!(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+")]),
    cut(&["seed-coder"], &[any!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+")]),
    cut(&["exaone-moe"], &[any!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}\p{M}*(?: ?\p{L}\p{M}*)*",
        r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]"
    )]),
    cut(&["jais-2"], &[concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+",
        r"|(?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s",
    )]),

    cut(&["gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"], &[GPT4O]),
    cut(&["inkling2", "granite-embed-multi-97m"], &[GPT4O]).whole(),
    cut(&["tiny_aya", "cohere2moe"], &[r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O]),
    cut(&["tekken", "pixtral"], &[gpt4o!(cased!(), r"\p{N}")]).whole().bos(),
    cut(&["tekken-num3"], &[gpt4o!(cased!(), r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))")]).whole().bos(),
    cut(&["youtu"], &[r"[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-\x{303f}︰-﹏]+|[ㄅ-ㄯ]+|[一-龥\x{3040}-ゟ゠-ヿ]+", gpt4o!(cased!(contracted), r"\p{N}")]).whole(),
    cut(&["flint"], &[THREE_DIGITS, HAN_AND_KANA, any!(cased!(contracted), r" ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+")]),

    cut(&["deepseek-coder"], &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_ASIAN, DIGIT]),
    cut(&["deepseek-llm"], &[r"[\r\n]", DEEPSEEK_LETTERS, r"\s?[!-/:-~！-／：-\x{ff5e}‘-‟\x{3000}-。]+", r"\s+$", DEEPSEEK_ASIAN, r"\p{N}+"]),
    cut(&["deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"], &[THREE_DIGITS, HAN_AND_KANA, DEEPSEEK3]),
    cut(&["spark2_5"], &[THREE_DIGITS, HAN_AND_KANA, deepseek3!(r" ?[\p{P}\p{S}]+|[\r\n]"), DIGIT]),
    cut(&["afmoe"], &[r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))", AFMOE_ASIAN, DEEPSEEK3]),

    cut(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    cut(&["viking"], &[BLOOM, DIGIT]),
    cut(&["superbpe"], &[r"\p{N}+", r"[0-9]{3}(?=(?:[0-9]{3})*(?![0-9]))"]),
    cut(&["zonos3"], &[r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"]),

    cut(&["gemma4", "granite-embed-multi-311m"], &[LINES]).of_characters().bos(),
    cut(&["sarvam-moe", "domyn-small"], &[LINES]).of_characters(),
];
