module frit

go 1.24
