/// Declares a struct of options, with a builder method for each field. The method of an `Option` takes its value.
#[macro_export]
macro_rules! options {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $line:literal])* $field:ident: $type:ident $(<$inner:tt>)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $line])* pub $field: $type $(<$inner>)?,)*
        }

        impl $name {
            /// The name and the description of each field, for the bindings.
            #[doc(hidden)]
            pub const FIELDS: &[(&str, &str)] = &[$((stringify!($field), concat!($($line),*))),*];

            $($crate::options!(@method $(#[doc = $line])* $field: $type $(<$inner>)?);)*
        }
    };
    (@method $(#[$doc:meta])* $field:ident: Option<String>) => {
        $crate::options!(@method $(#[$doc])* $field($field: impl Into<String>) = Some($field.into()));
    };
    (@method $(#[$doc:meta])* $field:ident: Option<PathBuf>) => {
        $crate::options!(@method $(#[$doc])* $field($field: impl Into<PathBuf>) = Some($field.into()));
    };
    (@method $(#[$doc:meta])* $field:ident: Option<Password>) => {
        $crate::options!(@method $(#[$doc])* $field($field: impl Into<Password>) = Some($field.into()));
    };
    // Not any iterator, since a path is one, over its components.
    (@method $(#[$doc:meta])* $field:ident: Vec<PathBuf>) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field<P: AsRef<::std::path::Path>>(mut self, paths: impl AsRef<[P]>) -> Self {
            self.$field = paths.as_ref().iter().map(|path| path.as_ref().into()).collect();
            self
        }
    };
    (@method $(#[$doc:meta])* $field:ident: Option<$type:ty>) => {
        $crate::options!(@method $(#[$doc])* $field($field: $type) = Some($field));
    };
    (@method $(#[$doc:meta])* $field:ident: Vec<$type:ty>) => {
        $crate::options!(@method $(#[$doc])* $field(items: impl IntoIterator<Item = impl Into<$type>>) =
            items.into_iter().map(Into::into).collect());
    };
    (@method $(#[$doc:meta])* $field:ident: $type:ty) => {
        $crate::options!(@method $(#[$doc])* $field($field: $type) = $field);
    };
    (@method $(#[$doc:meta])* $field:ident($argument:ident: $type:ty) = $value:expr) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $argument: $type) -> Self {
            self.$field = $value;
            self
        }
    };
}
