//! What the guard says stays true, and it keeps working, when its input or the API server is at fault.

mod load;
mod marks;
mod records;
mod reports;
