// A stand-in for libascendcl.so that runs kernels on the simulator. It refuses calls made out of order and
// kernels built for the other generation than FAKE_ACL_SOC, logs each call to FAKE_ACL_LOG,
// fails the one named by FAKE_ACL_FAIL, and makes kernels misbehave as FAKE_ACL_KERNEL says.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <set>
#include <utility>

#include "machine.h"

extern "C" const char* vt_launch(const vt::Launch*);

namespace {

bool initialised, finalised, on_device, faulted;
int current_device;
std::set<int> devices_in_use;
double milliseconds;
int last_error;
std::map<uint8_t*, size_t> allocations;

std::string setting(const char* name, const char* usual = "") { return getenv(name) ? getenv(name) : usual; }

int called(const std::string& name, bool allowed, int64_t detail = 0) {
  if (FILE* log = fopen(setting("FAKE_ACL_LOG", "/dev/null").c_str(), "a")) {
    fprintf(log, "%d %s %lld\n", getpid(), name.c_str(), (long long)detail);
    fclose(log);
  }
  return setting("FAKE_ACL_FAIL") == name ? 507899 : allowed ? 0 : 100000;
}

// The bytes from `address` to the end of its allocation, or 0.
size_t room(const void* address) {
  auto after = allocations.upper_bound((uint8_t*)address);
  if (after == allocations.begin()) return 0;
  const auto [start, size] = *--after;
  return std::max<int64_t>(0, start + size - (uint8_t*)address);
}

int devices() { return std::stoi(setting("FAKE_ACL_DEVICES", "2")); }

}  // namespace

extern "C" {

int aclInit(const char*) {
  const int code = called(__func__, !finalised);
  return code ? code : std::exchange(initialised, true) ? 100002 : 0;
}
int aclFinalize() { return finalised = true, called(__func__, std::exchange(initialised, false) && devices_in_use.empty()); }
int aclrtGetLastError(int) { return std::exchange(last_error, 0); }
const char* aclGetRecentErrMsg() { return "injected by the stand-in"; }
const char* aclrtGetSocName() { return getenv("FAKE_ACL_SOC") ? getenv("FAKE_ACL_SOC") : "Ascend910A"; }
int aclrtGetDeviceCount(uint32_t* count) { return *count = devices(), called(__func__, initialised); }
int aclrtSetDevice(int32_t id) { return on_device = true, devices_in_use.insert(current_device = id), called(__func__, initialised && id < devices(), id); }
int aclrtResetDevice(int32_t id) { return called(__func__, devices_in_use.erase(id) && allocations.empty(), id); }
int aclrtCreateStream(void** stream) { return *stream = new int(current_device), called(__func__, on_device, current_device); }
int aclrtDestroyStream(void* stream) { return called(__func__, devices_in_use.count(current_device) && *(int*)stream == current_device); }
int aclrtCreateEvent(void** event) { return *event = new double(-1), called(__func__, on_device); }
int aclrtDestroyEvent(void* event) { return called(__func__, on_device && event); }
int aclrtRecordEvent(void* event, void* stream) { return called(__func__, std::exchange(*(double*)event, milliseconds) < 0 && stream); }
int aclrtFree(void* address) { return called(__func__, allocations.erase((uint8_t*)address)); }

int aclrtEventElapsedTime(float* elapsed, void* start, void* end) {
  *elapsed = *(double*)end - *(double*)start;
  return called(__func__, *(double*)start >= 0 && *(double*)end >= 0);
}

int aclrtMalloc(void** address, size_t size, int) {
  const int code = called(__func__, on_device && size);
  if (!code) allocations[(uint8_t*)(*address = calloc(size, 1))] = size;
  return code;
}

int aclrtMemcpy(void* to, size_t limit, const void* from, size_t count, int kind) {
  const int code = called(__func__, count <= limit && (kind == 1 || kind == 2) && room(kind == 1 ? to : from) >= count);
  if (!code) memcpy(to, from, count);
  return code;
}

int aclrtSynchronizeStreamWithTimeout(void* stream, int32_t) {
  while (setting("FAKE_ACL_KERNEL") == "hangs") sleep(1);
  return faulted ? 507015 : called(__func__, stream);
}

void fake_launch(const char* library, const char* arch, const double* chip, int count, unsigned blocks, void* stream, void** args) {
  const std::string soc = aclrtGetSocName();
  const bool is_c220 = soc.rfind("Ascend910_", 0) == 0 || (soc.rfind("Ascend910B", 0) == 0 && soc != "Ascend910B");
  if (!blocks || setting("FAKE_ACL_KERNEL") == "is refused") return void(last_error = 107000);
  if (setting("FAKE_ACL_KERNEL") == "does nothing") return;
  called("first_argument", true, int64_t(args[0]));
  faulted |= called("launch", on_device && is_c220 == (arch != std::string("dav-c100")), int64_t(stream));
  std::vector<vt::Buffer> buffers;
  for (int i = 0; i < count; ++i) buffers.push_back({(uint8_t*)args[i], int64_t(room(args[i])), true});
  const auto entry = (void (*)(const int64_t*))dlsym(dlopen(library, RTLD_NOW), "vt_entry");
  vt::Launch launch{entry, (const vt::Chip*)chip, buffers.data(), count, blocks, 100000000};
  const std::string report = vt_launch(&launch);
  faulted |= !stream || setting("FAKE_ACL_KERNEL") == "faults" || report.find("out of range") != report.npos;
  if (setting("FAKE_ACL_KERNEL") == "strays") ((uint8_t*)args[count - 1])[-1] = 0;
  milliseconds += 0.5 + report.size() * 1e-4;  // any steady number will do
}
}
