// Between C++'s values and items, and the call that all methods make.
#ifndef FRIT_DETAIL_RUNTIME_HPP
#define FRIT_DETAIL_RUNTIME_HPP

#include <frit/abi.h>
#include <frit/errors.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace frit {

/// What frit throws. Each kind of error is a class below this one, such as `InputError`.
struct Error : std::runtime_error {
    using runtime_error::runtime_error;
};

namespace detail {

/// Throws the class that has this code.
[[noreturn]] inline void fail(std::int64_t code, const std::string &message);

/// One owner of an item.
class Item {
public:
    Item() = default;
    explicit Item(frit_item *owned) : raw(owned) {}
    Item(const Item &other) : raw(frit_item_share(other.raw)) {}
    Item(Item &&other) noexcept : raw(std::exchange(other.raw, nullptr)) {}
    ~Item() { frit_item_free(raw); }

    Item &operator=(Item other) noexcept {
        std::swap(raw, other.raw);
        return *this;
    }

    const frit_item *get() const { return raw; }

private:
    frit_item *raw = nullptr;
};

/// Copies share what they stand for, which is freed with the last of them.
struct Object {
    explicit Object(Item owned) : item_(std::move(owned)) {}
    Item item_;
};

/// An object that a range-based `for` reads, heeding the token with which it was started.
struct Stream : Object {
    using Object::Object;
    std::stop_token stop_;
};

template <class T, template <class...> class Template> constexpr bool is_a = false;
template <template <class...> class Template, class... Of> constexpr bool is_a<Template<Of...>, Template> = true;

/// A share of each item, for a function that takes them.
inline std::vector<frit_item *> shares(std::span<const Item> items) {
    std::vector<frit_item *> all(items.size());
    for (std::size_t at = 0; at < items.size(); at++) all[at] = frit_item_share(items[at].get());
    return all;
}

inline Item put_list(const std::vector<Item> &items) {
    return Item(frit_item_list(shares(items).data(), items.size()));
}

inline Item put_map(const std::vector<Item> &names_and_values) {
    return Item(frit_item_map(shares(names_and_values).data(), names_and_values.size() / 2));
}

/// `calls.hpp` adds the options.
template <class T> Item put(const T &it) {
    if constexpr (std::same_as<T, bool>) {
        return Item(frit_item_bool(it));
    } else if constexpr (std::same_as<T, std::int64_t>) {
        return Item(frit_item_int(it));
    } else if constexpr (std::same_as<T, double>) {
        return Item(frit_item_float(it));
    } else if constexpr (std::same_as<T, std::string> || std::same_as<T, std::string_view>) {
        return Item(frit_item_text(it.data(), it.size()));
    } else if constexpr (std::same_as<T, std::filesystem::path>) {
        const std::u8string text = it.u8string();
        return Item(frit_item_text(reinterpret_cast<const char *>(text.data()), text.size()));
    } else if constexpr (std::same_as<T, std::span<const std::byte>>) {
        return Item(frit_item_bytes(it.data(), it.size(), nullptr, nullptr));
    } else if constexpr (std::derived_from<T, Object>) {
        if (!it.item_.get()) fail(FRIT_ERROR_INPUT, "the object has been moved from");
        return it.item_;
    } else if constexpr (is_a<T, std::optional>) {
        return it ? put(*it) : Item();
    } else if constexpr (is_a<T, std::vector>) {
        std::vector<Item> items;
        for (const auto &value : it) items.push_back(put(value));
        return put_list(items);
    } else if constexpr (is_a<T, std::map>) {
        std::vector<Item> items;
        for (const auto &[name, value] : it) items.insert(items.end(), {put(name), put(value)});
        return put_map(items);
    } else {
        return std::visit([](const auto &member) { return put(member); }, it);
    }
}

struct Field {
    std::string_view name;
    Item value;
};

/// The options that are set. An empty list or map is not.
inline Item put_fields(std::initializer_list<Field> fields) {
    std::vector<Item> items;
    for (const auto &[name, value] : fields) {
        const auto tag = frit_item_tag(value.get());
        const bool is_set = tag == FRIT_LIST || tag == FRIT_MAP ? frit_item_size(value.get()) > 0 : tag != FRIT_NONE;
        if (is_set) items.insert(items.end(), {put(name), value});
    }
    return put_map(items);
}

template <class Element> std::span<const Element> data(const frit_item *item) {
    return {static_cast<const Element *>(frit_item_data(item)), frit_item_size(item) / sizeof(Element)};
}

/// `calls.hpp` adds the records.
template <class T> T get(const frit_item *item) {
    if constexpr (std::same_as<T, bool> || std::same_as<T, std::int64_t>) {
        return static_cast<T>(frit_item_to_int(item));
    } else if constexpr (std::same_as<T, double>) {
        return frit_item_to_float(item);
    } else if constexpr (std::same_as<T, std::string> || std::same_as<T, std::u8string> ||
                         std::same_as<T, std::vector<std::byte>>) {
        const auto all = data<typename T::value_type>(item);
        return T(all.begin(), all.end());
    } else if constexpr (std::same_as<T, std::filesystem::path>) {
        return get<std::u8string>(item);
    } else if constexpr (std::same_as<T, std::variant<std::string, std::int64_t>>) {
        return frit_item_tag(item) == FRIT_INT ? T(get<std::int64_t>(item)) : T(get<std::string>(item));
    } else if constexpr (std::derived_from<T, Object>) {
        return T(Item(frit_item_share(item)));
    } else if constexpr (is_a<T, std::optional>) {
        return item ? T(get<typename T::value_type>(item)) : T();
    } else if constexpr (is_a<T, std::vector>) {
        T list;
        for (std::size_t at = 0, count = frit_item_size(item); at < count; at++) {
            list.push_back(get<typename T::value_type>(frit_item_at(item, at)));
        }
        return list;
    } else {
        T map;
        for (std::size_t at = 0, count = frit_item_size(item); at < count; at++) {
            auto name = get<std::string>(frit_item_name_at(item, at));
            map.emplace(std::move(name), get<typename T::mapped_type>(frit_item_at(item, at)));
        }
        return map;
    }
}

inline Item invoke(const char *method, std::initializer_list<Item> arguments, const Item &cancel = {}) {
    Item result(frit_call(method, shares(arguments).data(), arguments.size(), cancel.get()));
    if (frit_item_tag(result.get()) == FRIT_ERROR) fail(frit_item_to_int(result.get()), get<std::string>(result.get()));
    return result;
}

inline Item invoke(const char *method, std::initializer_list<Item> arguments, const std::stop_token &stop) {
    if (!stop.stop_possible()) return invoke(method, arguments);
    const Item cancel = invoke("Cancel.new", {});
    const std::stop_callback on_stop(stop, [&cancel] { invoke("Cancel.cancel", {cancel}); });
    return invoke(method, arguments, cancel);
}

template <class Result>
Result call(const char *method, const std::stop_token &stop, std::initializer_list<Item> given) {
    [[maybe_unused]] const Item item = invoke(method, given, stop);
    if constexpr (std::derived_from<Result, Stream>) {
        Result stream(item);
        stream.stop_ = stop;
        return stream;
    } else if constexpr (!std::same_as<Result, void>) {
        return get<Result>(item.get());
    }
}

/// An input iterator over a stream.
template <class Source> class Reader {
public:
    using value_type = typename decltype(std::declval<Source>().next())::value_type;
    using difference_type = std::ptrdiff_t;

    explicit Reader(Source stream) : source(std::move(stream)) { ++*this; }
    const value_type &operator*() const { return *current; }
    bool operator==(std::default_sentinel_t) const { return !current; }
    void operator++(int) { ++*this; }

    Reader &operator++() {
        current = source.next(source.stop_);
        return *this;
    }

private:
    Source source;
    std::optional<value_type> current;
};

} // namespace detail
} // namespace frit

#endif
