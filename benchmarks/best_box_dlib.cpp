// dlib's max_sum_submatrix (I-ESS) behind a C function, for best_box.py.
#include <dlib/optimization/max_sum_submatrix.h>

extern "C" double best_sum(const double* weights, long height, long width) {
    const auto map = dlib::mat(weights, height, width);
    const auto boxes = dlib::max_sum_submatrix(map, 1);
    return boxes.empty() ? 0 : dlib::sum(dlib::subm(map, boxes[0]));
}
