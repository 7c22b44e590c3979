/// Declares a struct of options, with a builder method for each field. The method of an `Option` takes its value.
#[macro_export]
macro_rules! options {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $line:literal])* $field:ident: $type:ident $(<$inner:ty>)?,)* }) => {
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
