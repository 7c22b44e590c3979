/// frit, a machine-learning compiler and runtime.
module frit {
    exports frit;
}
