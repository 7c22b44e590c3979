package frit;

import java.util.LinkedHashMap;
import java.util.Map;

/// Named settings. Each setter changes this object and returns it, and a call reads it when it starts.
public abstract class Options {
    final Map<String, Object> fields = new LinkedHashMap<>();

    Options() {}
}
