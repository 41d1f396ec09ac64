"""`doctor`'s checks. Each is a function of an `Exam` that yields what it has to remark."""
