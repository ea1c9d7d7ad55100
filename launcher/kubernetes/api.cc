#include "launcher/kubernetes/api.h"
